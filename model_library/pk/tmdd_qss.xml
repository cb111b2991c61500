<?xml version="1.0" encoding="UTF-8"?>
<sbml xmlns="http://www.sbml.org/sbml/level3/version2/core"
      xmlns:sbml="http://www.sbml.org/sbml/level3/version2/core" level="3" version="2">
  <model id="tmdd_qss" name="Target-mediated drug disposition, quasi-steady state"
         timeUnits="day" substanceUnits="nmol" extentUnits="nmol" volumeUnits="L">
    <notes>
      <body xmlns="http://www.w3.org/1999/xhtml">
        <p class="description">
          The QSS approximation of TMDD, for an antibody or other biologic that binds fast. The
          central states are total drug and total target, and Kss = (koff + kint) / kon. Doses are
          intravenous (IV), in nmol. The output is free drug.
        </p>
        <p class="reference">
          Gibiansky L, Gibiansky E, Kakkar T, Ma P (2008). Approximations of the target-mediated
          drug disposition model and identifiability of model parameters. J Pharmacokinet
          Pharmacodyn 35:573-591.
        </p>
      </body>
    </notes>
    <annotation>
      <library xmlns="urn:chi-pk:library" route="central.drug_amount" outputs="global.free_concentration"/>
      <model xmlns="urn:chi-pk:sbml:1">
        <state id="drug" key="central.drug_amount"/>
        <state id="target" key="central.target_amount"/>
        <state id="drug_peripheral" key="peripheral.drug_amount"/>
        <derived id="[drug_peripheral]" key="peripheral.drug_concentration"/>
      </model>
    </annotation>
    <listOfUnitDefinitions>
      <unitDefinition id="L" name="L">
        <listOfUnits>
          <unit kind="litre" exponent="1" scale="0" multiplier="1"/>
        </listOfUnits>
      </unitDefinition>
      <unitDefinition id="day" name="d">
        <listOfUnits>
          <unit kind="second" exponent="1" scale="0" multiplier="86400"/>
        </listOfUnits>
      </unitDefinition>
      <unitDefinition id="nmol" name="nmol">
        <listOfUnits>
          <unit kind="mole" exponent="1" scale="-9" multiplier="1"/>
        </listOfUnits>
      </unitDefinition>
      <unitDefinition id="per_day" name="1/d">
        <listOfUnits>
          <unit kind="second" exponent="-1" scale="0" multiplier="86400"/>
        </listOfUnits>
      </unitDefinition>
      <unitDefinition id="L_per_day" name="L/d">
        <listOfUnits>
          <unit kind="litre" exponent="1" scale="0" multiplier="1"/>
          <unit kind="second" exponent="-1" scale="0" multiplier="86400"/>
        </listOfUnits>
      </unitDefinition>
      <unitDefinition id="nmol_per_L" name="nmol/L">
        <listOfUnits>
          <unit kind="mole" exponent="1" scale="-9" multiplier="1"/>
          <unit kind="litre" exponent="-1" scale="0" multiplier="1"/>
        </listOfUnits>
      </unitDefinition>
    </listOfUnitDefinitions>
    <listOfCompartments>
      <compartment id="central" name="Central volume" size="3" units="L" spatialDimensions="3" constant="true"/>
      <compartment id="peripheral" name="Volume of the peripheral compartment" size="3" units="L" spatialDimensions="3" constant="true"/>
    </listOfCompartments>
    <listOfSpecies>
      <species id="drug" name="Free and bound drug in the central compartment" compartment="central"
               substanceUnits="nmol" hasOnlySubstanceUnits="false" boundaryCondition="false" constant="false"/>
      <species id="target" name="Free and bound target" compartment="central"
               substanceUnits="nmol" hasOnlySubstanceUnits="false" boundaryCondition="false" constant="false"/>
      <species id="drug_peripheral" name="Drug in the peripheral compartment" compartment="peripheral"
               substanceUnits="nmol" hasOnlySubstanceUnits="false" boundaryCondition="false" constant="false"/>
    </listOfSpecies>
    <listOfParameters>
      <parameter id="clearance" name="Elimination clearance" value="0.2" units="L_per_day" constant="true"/>
      <parameter id="distribution_clearance" name="Clearance between the central and the peripheral compartment" value="0.5" units="L_per_day" constant="true"/>
      <parameter id="target_baseline" name="Target concentration without drug" value="2" units="nmol_per_L" constant="true"/>
      <parameter id="degradation_rate" name="Degradation rate constant of free target, kdeg" value="1" units="per_day" constant="true"/>
      <parameter id="internalisation_rate" name="Elimination rate constant of the complex, kint" value="0.5" units="per_day" constant="true"/>
      <parameter id="steady_state_constant" name="Quasi-steady-state constant, Kss" value="0.55" units="nmol_per_L" constant="true"/>
      <parameter id="excess" name="Total drug less total target and Kss" units="nmol_per_L" constant="false"/>
      <parameter id="radical" name="Square root of the discriminant of the binding equation" units="nmol_per_L" constant="false"/>
      <parameter id="free_concentration" name="Free drug" units="nmol_per_L" constant="false"/>
      <parameter id="complex_concentration" name="Drug-target complex" units="nmol_per_L" constant="false"/>
      <parameter id="free_target_concentration" name="Free target" units="nmol_per_L" constant="false"/>
    </listOfParameters>
    <listOfInitialAssignments>
      <initialAssignment symbol="drug">
        <math xmlns="http://www.w3.org/1998/Math/MathML">
          <cn sbml:units="nmol_per_L">0</cn>
        </math>
      </initialAssignment>
      <initialAssignment symbol="target">
        <math xmlns="http://www.w3.org/1998/Math/MathML">
          <ci>target_baseline</ci>
        </math>
      </initialAssignment>
      <initialAssignment symbol="drug_peripheral">
        <math xmlns="http://www.w3.org/1998/Math/MathML">
          <cn sbml:units="nmol_per_L">0</cn>
        </math>
      </initialAssignment>
    </listOfInitialAssignments>
    <listOfRules>
      <assignmentRule variable="excess">
        <math xmlns="http://www.w3.org/1998/Math/MathML">
          <apply><minus/>
            <apply><minus/><ci>drug</ci><ci>target</ci></apply>
            <ci>steady_state_constant</ci>
          </apply>
        </math>
      </assignmentRule>
      <assignmentRule variable="radical">
        <math xmlns="http://www.w3.org/1998/Math/MathML">
          <apply><root/>
            <apply><plus/>
              <apply><times/><ci>excess</ci><ci>excess</ci></apply>
              <apply><times/>
                <cn sbml:units="dimensionless">4</cn>
                <ci>steady_state_constant</ci>
                <ci>drug</ci>
              </apply>
            </apply>
          </apply>
        </math>
      </assignmentRule>
      <!-- Two forms of one root. Each is used where it does not subtract nearly equal numbers. -->
      <assignmentRule variable="free_concentration">
        <math xmlns="http://www.w3.org/1998/Math/MathML">
          <piecewise>
            <piece>
              <apply><divide/>
                <apply><plus/><ci>excess</ci><ci>radical</ci></apply>
                <cn sbml:units="dimensionless">2</cn>
              </apply>
              <apply><gt/><ci>excess</ci><cn sbml:units="nmol_per_L">0</cn></apply>
            </piece>
            <otherwise>
              <apply><divide/>
                <apply><times/>
                  <cn sbml:units="dimensionless">2</cn>
                  <ci>steady_state_constant</ci>
                  <ci>drug</ci>
                </apply>
                <apply><minus/><ci>radical</ci><ci>excess</ci></apply>
              </apply>
            </otherwise>
          </piecewise>
        </math>
      </assignmentRule>
      <assignmentRule variable="complex_concentration">
        <math xmlns="http://www.w3.org/1998/Math/MathML">
          <apply><divide/>
            <apply><times/><ci>target</ci><ci>free_concentration</ci></apply>
            <apply><plus/><ci>steady_state_constant</ci><ci>free_concentration</ci></apply>
          </apply>
        </math>
      </assignmentRule>
      <assignmentRule variable="free_target_concentration">
        <math xmlns="http://www.w3.org/1998/Math/MathML">
          <apply><divide/>
            <apply><times/><ci>target</ci><ci>steady_state_constant</ci></apply>
            <apply><plus/><ci>steady_state_constant</ci><ci>free_concentration</ci></apply>
          </apply>
        </math>
      </assignmentRule>
    </listOfRules>
    <listOfReactions>
      <reaction id="elimination" reversible="false">
        <listOfReactants>
          <speciesReference species="drug" stoichiometry="1" constant="true"/>
        </listOfReactants>
        <kineticLaw>
          <math xmlns="http://www.w3.org/1998/Math/MathML">
            <apply><times/><ci>clearance</ci><ci>free_concentration</ci></apply>
          </math>
        </kineticLaw>
      </reaction>
      <reaction id="distribution" reversible="true">
        <listOfReactants>
          <speciesReference species="drug" stoichiometry="1" constant="true"/>
        </listOfReactants>
        <listOfProducts>
          <speciesReference species="drug_peripheral" stoichiometry="1" constant="true"/>
        </listOfProducts>
        <kineticLaw>
          <math xmlns="http://www.w3.org/1998/Math/MathML">
            <apply><times/>
              <ci>distribution_clearance</ci>
              <apply><minus/><ci>free_concentration</ci><ci>drug_peripheral</ci></apply>
            </apply>
          </math>
        </kineticLaw>
      </reaction>
      <reaction id="target_synthesis" reversible="false">
        <listOfProducts>
          <speciesReference species="target" stoichiometry="1" constant="true"/>
        </listOfProducts>
        <kineticLaw>
          <math xmlns="http://www.w3.org/1998/Math/MathML">
            <apply><times/>
              <ci>central</ci>
              <ci>degradation_rate</ci>
              <ci>target_baseline</ci>
            </apply>
          </math>
        </kineticLaw>
      </reaction>
      <reaction id="target_degradation" reversible="false">
        <listOfReactants>
          <speciesReference species="target" stoichiometry="1" constant="true"/>
        </listOfReactants>
        <kineticLaw>
          <math xmlns="http://www.w3.org/1998/Math/MathML">
            <apply><times/>
              <ci>central</ci>
              <ci>degradation_rate</ci>
              <ci>free_target_concentration</ci>
            </apply>
          </math>
        </kineticLaw>
      </reaction>
      <reaction id="internalisation" reversible="false">
        <listOfReactants>
          <speciesReference species="drug" stoichiometry="1" constant="true"/>
          <speciesReference species="target" stoichiometry="1" constant="true"/>
        </listOfReactants>
        <kineticLaw>
          <math xmlns="http://www.w3.org/1998/Math/MathML">
            <apply><times/>
              <ci>central</ci>
              <ci>internalisation_rate</ci>
              <ci>complex_concentration</ci>
            </apply>
          </math>
        </kineticLaw>
      </reaction>
    </listOfReactions>
  </model>
</sbml>
