<?xml version="1.0" encoding="UTF-8"?>
<sbml xmlns="http://www.sbml.org/sbml/level3/version2/core"
      xmlns:sbml="http://www.sbml.org/sbml/level3/version2/core" level="3" version="2">
  <model id="emax" name="Emax"
         timeUnits="hour">
    <notes>
      <body xmlns="http://www.w3.org/1999/xhtml">
        <p class="description">
          A direct effect that saturates with concentration. The effect is in the unit of its
          measurements. A negative Emax gives inhibition.
        </p>
        <p class="reference">
          Holford NHG, Sheiner LB (1981). Understanding the dose-effect relationship: clinical
          application of pharmacokinetic-pharmacodynamic models. Clin Pharmacokinet 6:429-453.
        </p>
      </body>
    </notes>
    <annotation>
      <library xmlns="urn:chi-pk:library" outputs="global.effect" input="global.drug_concentration"/>
    </annotation>
    <listOfUnitDefinitions>
      <unitDefinition id="hour" name="h">
        <listOfUnits>
          <unit kind="second" exponent="1" scale="0" multiplier="3600"/>
        </listOfUnits>
      </unitDefinition>
      <unitDefinition id="mg_per_L" name="mg/L">
        <listOfUnits>
          <unit kind="gram" exponent="1" scale="-3" multiplier="1"/>
          <unit kind="litre" exponent="-1" scale="0" multiplier="1"/>
        </listOfUnits>
      </unitDefinition>
    </listOfUnitDefinitions>
    <listOfParameters>
      <parameter id="drug_concentration" name="Drug concentration" value="1" units="mg_per_L" constant="true"/>
      <parameter id="baseline" name="Effect without drug, E0" value="10" units="dimensionless" constant="true"/>
      <parameter id="maximum_effect" name="Largest change of the effect, Emax" value="100" units="dimensionless" constant="true"/>
      <parameter id="ec50" name="Concentration at half the largest change" value="1" units="mg_per_L" constant="true"/>
      <parameter id="effect" name="Effect" units="dimensionless" constant="false"/>
    </listOfParameters>
    <listOfRules>
      <assignmentRule variable="effect">
        <math xmlns="http://www.w3.org/1998/Math/MathML">
          <apply><plus/>
            <ci>baseline</ci>
            <apply><divide/>
              <apply><times/><ci>maximum_effect</ci><ci>drug_concentration</ci></apply>
              <apply><plus/><ci>ec50</ci><ci>drug_concentration</ci></apply>
            </apply>
          </apply>
        </math>
      </assignmentRule>
    </listOfRules>
  </model>
</sbml>
